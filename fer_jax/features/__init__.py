"""Images become feature blocks: network features, dense SIFT, visual words, and their fusion."""
