"""Plain functions over a prompt in the API's format: where its samplers are, and the same prompt sped up."""
