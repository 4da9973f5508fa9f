#!lua flags=allow-oom
-- Delete the keys from KEYS[2] on.
redis.call('UNLINK', unpack(KEYS, 2))
