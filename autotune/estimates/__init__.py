"""What is built on the timing model: explanations of an estimate, and fits of its constants."""
