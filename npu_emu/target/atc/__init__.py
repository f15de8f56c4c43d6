"""What is known of Huawei's ATC compiler, as data. Each fact names its source."""
