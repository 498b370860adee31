"""Whole jobs, such as scanning an image or loading files. `cases.scenarios` lists them.

Each is a function that runs in a worker process of its own. It takes an empty folder and the case's
options, and yields a record for each thing that it measures.
"""
