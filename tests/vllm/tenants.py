from serving_hooks.scope import derive_salt

SALT_SECRET = "a secret for the end-to-end tests"
SALT_OF_A = derive_salt(SALT_SECRET.encode(), "tenant:tenant-a")
ADAPTERS = ("legal", SALT_OF_A)
