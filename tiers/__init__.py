"""Text in, boundary out: where does the first sensitive character stand?"""
