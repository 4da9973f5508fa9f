#!lua
-- Fails whenever a commit would: fenced, out of memory, on a replica, or during a slot migration.
-- KEYS: 2 the scratch key.
local fence_error = check_fence()
if fence_error then return fence_error end

redis.call('SET', KEYS[2], '')
redis.call('UNLINK', KEYS[2])
