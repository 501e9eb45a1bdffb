"""The default network: convolutional cascades between CG-SENSE solves."""
