"""fer-jax."""
