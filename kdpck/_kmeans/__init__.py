"""K-means: Lloyd's iteration, and ways to start it."""
