"""HiFi-MambaV2. HiFi-Mamba v1 and every ablation are configs of the same code."""
