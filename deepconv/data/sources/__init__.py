"""Images with one label each: folders, CSV files, `.npz` files and TensorFlow Datasets."""
