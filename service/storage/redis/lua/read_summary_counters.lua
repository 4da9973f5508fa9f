#!lua flags=allow-oom
-- Returns the values of the counter keys in ARGV[2] for each slot, space-separated.
-- KEYS: the two counter keys of each slot.
local fence_error = check_fence()
if fence_error then return fence_error end

local keys, values = cmsgpack.unpack(ARGV[2]), {}
for i = 2, #KEYS, 2 do
  for _, value in ipairs(redis.call('HMGET', KEYS[i], unpack(keys))) do
    values[#values + 1] = value or '0'
  end
end
return table.concat(values, ' ')
