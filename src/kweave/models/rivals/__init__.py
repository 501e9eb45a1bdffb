"""The networks that HiFi-MambaV2 is compared with. Each default config is the published size."""
