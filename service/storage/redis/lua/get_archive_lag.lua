#!lua flags=allow-oom
-- Returns the age of the oldest stream entry, in milliseconds. KEYS: 2 the stream.
local fence_error = check_fence()
if fence_error then return fence_error end

local TIMESTAMP_INDEX = 6
local oldest_entry = redis.call('XRANGE', KEYS[2], '-', '+', 'COUNT', 1)[1]
return oldest_entry and get_time_ms() - oldest_entry[2][TIMESTAMP_INDEX] or 0
