"""Transfer learning: a new last layer on a pretrained net's features, and then fine-tuning."""
