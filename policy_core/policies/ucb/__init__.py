"""Components shared by the paper's UCB policies: arms, elimination, batching and state."""
