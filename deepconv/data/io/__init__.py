"""From files to pixels, in the one way that training and prediction share."""
