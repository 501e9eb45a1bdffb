"""Files of readouts, as scanners write them, sorted onto a k-space grid."""
