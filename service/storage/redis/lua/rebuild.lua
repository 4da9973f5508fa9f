#!lua flags=allow-oom
-- Run one step of a rebuild.
-- KEYS: 2 the scratch key; then the step's keys.
-- ARGV: 2 the new epoch; 3 the step index; 4 the step name; 5 and 6 the step's arguments.
-- The epoch and the step index detect a concurrent rebuild, or a rollback during this one.
local new_epoch, step_index, step_name = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local expected_step_index = tonumber(redis.call('HGET', head_key, 'step'))
if step_index > 0 and (epoch ~= new_epoch or step_index ~= expected_step_index) then
  return redis.error_reply('INTERRUPTED it changed while it was being rebuilt')
end
local steps = {}

function steps.fence_partition()
  redis.call('HSET', head_key, 'format', FORMAT, 'database', ARGV[1], 'state', 'fenced',
    'epoch', new_epoch, 'changes', 0)
end

-- Returns the next cursor, and the names of the keys other than the head, without their prefix.
function steps.scan_keys(scan_cursor)
  local key_prefix, names = string.sub(head_key, 1, -5), {}
  local next_cursor, keys = unpack(
    redis.call('SCAN', scan_cursor, 'MATCH', key_prefix .. '*', 'COUNT', 2000))
  for _, key in ipairs(keys) do
    if key ~= head_key then names[#names + 1] = string.sub(key, #key_prefix + 1) end
  end
  return {next_cursor, names}
end

function steps.delete_keys()
  redis.call('UNLINK', unpack(KEYS, 3))
end

function steps.restore_counters(counters)
  local keys, values = unpack(cmsgpack.unpack(counters))
  increment_counters(KEYS[3], KEYS[4], keys, values, get_time_ms())
  redis.call('HSET', head_key, 'changes', update_sequence)
end

function steps.restore_decisions(headers, records)
  local offset = 1
  for i, header in ipairs(cmsgpack.unpack(headers)) do
    local length, retained_until = unpack(header)
    local record = string.sub(records, offset, offset + length - 1)
    redis.call('SET', KEYS[i + 2], record, 'PXAT', retained_until)
    offset = offset + length
  end
end

function steps.open_partition()
  redis.call('HSET', head_key, 'state', 'open', 'seq', 0, 'link', new_epoch)
end

local result = steps[step_name](ARGV[5], ARGV[6])
redis.call('HSET', head_key, 'step', step_index + 1)
return result
