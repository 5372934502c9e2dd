-- What rivet.runs, rivet.progress and rivet.status call

GRANT EXECUTE ON FUNCTION rivet.live_runs(), rivet.crash_of(text, bigint), rivet.timetable(),
  rivet.slot_name(text), rivet.cron_schedules(), rivet.members(jsonb) TO PUBLIC;
