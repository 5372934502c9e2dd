/*
 * pool_size.c
 *		rivet_zerobus_pool_size().
 */
#include "postgres.h"

#include <math.h>

#include "fmgr.h"

#include "zerobus/settings.h"

PG_FUNCTION_INFO_V1(rivet_zerobus_pool_size);

Datum
rivet_zerobus_pool_size(PG_FUNCTION_ARGS)
{
	/* A job's whole sink may be given, but a misspelt setting must not pass for one of these. */
	static const char *const other_keys[] = {"server",	"table", "mode",
											 "columns", "role",	 "deletes"};
	Jsonb *sink = PG_GETARG_JSONB_P(0);
	double peak = PG_GETARG_FLOAT8(1);
	Config *config = config_parse(JsonbToCString(NULL, &sink->root, VARSIZE(sink)), "sink");
	ZerobusSettings settings = zerobus_settings_read(config);
	double size = zerobus_derive_pool_size(&settings, peak);

	for (size_t i = 0; i < lengthof(other_keys); i++)
		config_value(config, other_keys[i]);
	config_finish(config);

	if (isnan(peak) || peak < 0 || size > PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("peak_mb_per_s is out of range: %g", peak),
				errhint("Give the table's peak rate in megabytes a second, 0 or more."));
	PG_RETURN_INT32((int32) size);
}
