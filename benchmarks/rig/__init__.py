"""What the cycle's benchmarks share: devices that time their client, the job, and the contenders."""
