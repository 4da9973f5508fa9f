-- Posts each line of a file as a JSON body.
-- Arguments: the file; "cycle" or "once"; optionally a response file.
wrk.method = 'POST'
wrk.headers['Content-Type'] = 'application/json'

function init(arguments)
  local requests, request_count, is_exhausted = {}, 0, false
  if arguments[2] == 'cycle' then
    for body in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format(nil, nil, nil, body) end
    request = function()
      request_count = request_count + 1
      return requests[request_count % #requests + 1]
    end
  else
    local read_line = io.lines(arguments[1])
    -- After the last line the body is empty, which causes an error and invalidates the run.
    request = function()
      local body = not is_exhausted and read_line()
      is_exhausted = not body
      return wrk.format(nil, nil, nil, body or '')
    end
  end
  if arguments[3] then
    local response_file = assert(io.open(arguments[3], 'w'))
    response = function(status, headers, body) response_file:write(body, '\n') end
  end
end

function done(summary)
  local errors = summary.errors
  print(string.format('RESULT %d %d %d', summary.requests, summary.duration,
    errors.status + errors.timeout + errors.read + errors.write))
end
