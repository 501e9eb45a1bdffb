#!/bin/sh
# Train every model for the same time, then score them all on unseen patients.
# Run it from the repository root; it takes about 25 minutes, and carries on where it stopped.
set -eu
runs=${1:-runs/acdc128}
data=$(cd ../shared/data/acdc128 && pwd)
models="unet ista-net-plus lmo reconformer fps-former e2e-varnet hifi-mamba-v1 hifi-mamba-v2"
export OMP_NUM_THREADS=1

for model in $models; do
    kweave train --config "recipes/acdc128/$model.yaml" --output "$runs/$model"
done
cd "$runs"
kweave eval "$data/val" --models $models --mask radial:4 --protocol paper -o report
