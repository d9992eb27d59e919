"""What Cloudflare's SDK for Python imports from the runtime, to patch packages as they are imported."""
