"""A trained model: normalisation, forcings, rollout, damping, saving and loading."""
