#!/bin/sh
# One imgpipe call for each step. Run it as: imgpipe warm -- sh samples/batch.sh out/batch
set -eu
samples=$(dirname "$0")
out=${1:-out/batch}

for sigma in 1 2 4; do
    imgpipe blur --sigma "$sigma" "$samples/buildings.bin" --size 390x390 -q |
        imgpipe sobel --magnitude --size 390x390 -o "$out/edges-sigma$sigma.png"
done
