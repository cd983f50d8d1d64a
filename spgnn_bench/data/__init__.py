"""From labelled video to a cache of crops. Nothing here needs torch."""
