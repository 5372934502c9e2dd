/*
 * sink.c
 *		Rules that hold for the target of every sink.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "row/sink.h"

const char *const sink_mode_names[] = {
	[MODE_REPLACE] = "replace",
	[MODE_UPSERT] = "upsert",
	[MODE_CHANGES] = "changes",
	[MODE_APPEND] = "append",
	NULL,
};

void
sink_check_may_create(const Sink *sink)
{
	if (sink->resuming)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("target \"%s\" no longer exists", sink->target),
				errdetail("A new one would lack the rows that earlier runs delivered."),
				errhint("Restore it, or copy everything again after: SELECT rivet_reset(%s);",
						quote_literal_cstr(sink->job)));
}

void
sink_check_may_empty(const Sink *sink)
{
	if (!sink->mode_is_spelled)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("target \"%s\" has rows, and job \"%s\" did not create it", sink->target,
				   sink->job),
			errdetail("A %s job replaces all rows of its target.",
					  sink->has_deletes ? "cdc" : "full"),
			errhint("To allow that, add \"mode\": \"replace\" to the sink.%s",
					sink->has_deletes ? "" : "  To keep the rows, use \"upsert\" or \"append\"."));
}

void
sink_warn_fills_once(const Sink *sink)
{
	if (!sink->mode_is_spelled)
		ereport(WARNING,
				errmsg("job \"%s\" did not create target \"%s\", so it fills it only while it is "
					   "empty",
					   sink->job, sink->target),
				errhint("For later runs to replace its rows, add \"mode\": \"replace\" to the "
						"sink."));
}
