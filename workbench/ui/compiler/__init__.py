"""The page of what torch.compile did."""
