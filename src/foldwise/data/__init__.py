"""Files, frames and arrays become a validated `Dataset`."""
