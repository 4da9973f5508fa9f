#!lua flags=allow-oom
-- Returns the existing records of the keys from KEYS[2] on, as one MessagePack array.
local fence_error = check_fence()
if fence_error then return fence_error end

local records = {}
for i = 2, #KEYS do
  records[#records + 1] = redis.call('GET', KEYS[i]) or nil
end
return pack_array(#records, table.concat(records))
