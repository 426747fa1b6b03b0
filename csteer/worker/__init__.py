"""What runs on a shard, here or on a Ray worker."""
