#!/bin/sh
# Make the samples from the pictures in scikit-image's wheel. `make samples` runs this.
set -eu
cd "$(dirname "$0")"
sharp=$(mktemp -d)
trap 'rm -rf "$sharp"' EXIT

python - "$sharp" <<'PYTHON'
import sys
from imageio.v3 import imwrite
from skimage import data

imwrite(f"{sys.argv[1]}/coffee.png", (10 + 0.92 * data.coffee()[:, 90:490]).astype("uint8"))  # clear of black and white
imwrite(f"{sys.argv[1]}/camera.png", data.camera()[40:424, 70:454])
imwrite(f"{sys.argv[1]}/hubble.png", data.hubble_deep_field()[250:506, 560:816])
PYTHON

vbdeblur blur "$sharp/coffee.png" --psf motion:15,30 --noise 1.5 --overwrite -o coffee_motion.png
vbdeblur blur "$sharp/camera.png" --psf gauss:2 --noise 1 --overwrite -o camera_gauss.png
vbdeblur blur "$sharp/camera.png" --psf shake.csv --noise 1.5 --overwrite -o camera_shake.png
vbdeblur blur "$sharp/hubble.png" --psf moffat:4,3 --noise 1 --overwrite -o hubble_seeing.png
