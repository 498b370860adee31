site_name: deepconv
site_description: The convolutional networks of Fergus and of Cireşan et al., in JAX

theme:
  name: readthedocs

nav:
  - Home: index.md
  - Reproduce the talks:
      - experiments.md
      - results.md
      - talks.md
  - Use your own data:
      - own-images.md
      - segmentation.md
      - export.md
  - Write a recipe:
      - data.md
      - images.md
      - networks.md
      - regularizers.md
      - training.md
      - pretraining.md
      - committees.md
      - devices.md
  - Look inside:
      - operations.md
      - kernels.md
      - speed.md
      - formats.md
      - reference.md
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
