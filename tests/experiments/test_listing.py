from experiments import __main__, cifar10
from experiments.harness import collection


def test_the_package_lists_each_experiment_with_its_purpose(capsys):
    __main__.main()
    listing, _ = capsys.readouterr().out.split("\n\n")
    purposes = dict(line.split(maxsplit=1) for line in listing.splitlines())
    assert list(purposes) == list(collection.every_experiment())
    assert purposes["cifar10"] == cifar10.__doc__
