"""No two files import each other, under TYPE_CHECKING or inside a function either."""

import graphlib

import grimp


def test_there_is_no_import_circle():
    graph = grimp.build_graph("deepconv", "experiments", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) > 100
