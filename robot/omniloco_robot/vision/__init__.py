"""From depth cameras to embeddings."""
