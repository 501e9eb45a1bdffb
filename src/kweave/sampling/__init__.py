"""HieraSample: learn which k-space samples a diagnosis needs."""
