/*
 * systems.c
 *		The systems that jobs can read and write.
 */
#include "postgres.h"

#include "base/compat.h"
#include "bigquery/sink.h"
#include "bigquery/uris_source.h"
#include "files/sink.h"
#include "job/systems.h"
#include "postgres/sink.h"
#include "postgres/slot.h"
#include "postgres/source.h"
#include "spanner/source.h"
#include "zerobus/sink.h"

#define THIS_DATABASE ""

static const struct
{
	const char *wrapper;
	SourceDefine define;
} sources[] = {
	{THIS_DATABASE, postgres_source_define},
	{"rivet_spanner", spanner_source_define},
};

static Sink *
define_sink_without_server(Server *server, Config *config)
{
	bool has_path = config_has(config, "path");

	if (has_path && config_has(config, "table"))
		config_reject(config, "path", "The sink also has \"table\".",
					  "Give one of the two, or a list of two sinks.");
	if (!has_path && !config_has(config, "table"))
		config_missing(config, "table",
					   "Give \"table\" for a table in this database, \"path\" for Parquet files, "
					   "or a \"server\".");
	return (has_path ? files_sink_define : postgres_sink_define)(server, config);
}

static const struct
{
	const char *wrapper;
	SinkDefine define;
} sinks[] = {
	{THIS_DATABASE, define_sink_without_server},
	{"rivet_bigquery", bigquery_sink_define},
	{"rivet_zerobus", zerobus_sink_define},
};

static bool
serves(const char *wrapper, const Server *server)
{
	return strcmp(wrapper, server != NULL ? server->wrapper : THIS_DATABASE) == 0;
}

pg_noreturn static void
reject_server(const Config *config, const Server *server, const char *verb)
{
	config_reject(config, "server",
				  psprintf("Server \"%s\" uses the wrapper \"%s\", which a job cannot %s.",
						   server->name, server->wrapper, verb),
				  "Jobs read from rivet_spanner and write to rivet_bigquery or rivet_zerobus.  "
				  "Leave out \"server\" "
				  "for this database.");
}

Source *
systems_define_source(const SourceSpec *spec, Config *config)
{
	if (spec->uris != NIL)
		return bigquery_uris_source_define(spec, config);
	for (size_t i = 0; i < lengthof(sources); i++)
	{
		if (serves(sources[i].wrapper, spec->server))
			return sources[i].define(spec, config);
	}
	reject_server(config, spec->server, "read from");
}

Sink *
systems_define_sink(Server *server, Config *config)
{
	for (size_t i = 0; i < lengthof(sinks); i++)
	{
		if (serves(sinks[i].wrapper, server))
			return sinks[i].define(server, config);
	}
	reject_server(config, server, "write to");
}

void
systems_default_to_streaming(const Server *server, Config *config)
{
	if (serves("rivet_bigquery", server) && !config_has(config, "method"))
		config_override_string(config, "method", "write");
}

void
systems_release_feed(const char *job)
{
	slot_drop_at_commit(job);
}

void
systems_warn_feed_unread(const char *job)
{
	slot_warn_keeps_wal(job);
}
