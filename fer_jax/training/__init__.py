"""From a config to a trained network: state, step, loop, optimisers, augmentation and checkpoints."""
