site_name: deepconv
site_description: The convolutional networks of Fergus and of Cireşan et al., in JAX

theme:
  name: readthedocs

nav:
  - Home: index.md
  - For researchers:
      - experiments.md
      - results.md
      - extending.md
      - flax.md
      - looking-inside.md
  - For your own images:
      - own-images.md
      - pretrained.md
      - segmentation.md
      - annotations.md
      - evaluation.md
      - report.md
      - export.md
  - Reference:
      - data.md
      - images.md
      - networks.md
      - regularizers.md
      - training.md
      - methods.md
      - pretraining.md
      - committees.md
      - devices.md
      - operations.md
      - formats.md
      - glossary.md
      - reference.md
  - How it works:
      - architecture.md
      - talks.md
      - kernels.md
      - speed.md
      - contributing.md

exclude_docs: "*.py*"

validation:
  links:
    anchors: warn

markdown_extensions:
  - admonition
  - md_in_html
  - pymdownx.highlight:
      use_pygments: false
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            extensions: [docs/doctests.py]
            filters: public
            members_order: __all__
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
