"""Tables, action codecs, action masks, eligibility traces and the replay buffer."""
