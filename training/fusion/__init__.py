"""Train the network that fuses a picture with its restoration under an estimated PSF."""
