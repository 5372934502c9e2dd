/*
 * pause.c
 *		Whether a job may run in this database.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "base/text.h"
#include "job/catalog.h"
#include "job/pause.h"

Pause
pause_of(const char *job)
{
	char **row =
		catalog_first(catalog_query("SELECT restored FROM rivet.pauses WHERE job = $1", job));

	if (row == NULL)
		return PAUSE_NONE;
	return text_equal(row[0], "t") ? PAUSE_RESTORED : PAUSE_BY_HAND;
}

void
pause_lift(const char *job)
{
	catalog_query("INSERT INTO rivet.homes VALUES ($1, $2::bigint, $3::oid) ON CONFLICT (job) "
				  "DO UPDATE SET system_identifier = excluded.system_identifier, "
				  "database = excluded.database, paused_at = NULL",
				  job, catalog_int((int64) GetSystemIdentifier()), catalog_int(MyDatabaseId));
}
