/*
 * sink.c
 *		Writing to BigQuery: the choice of a method.
 */
#include "postgres.h"

#include "bigquery/insert_all.h"
#include "bigquery/load.h"
#include "bigquery/sink.h"
#include "bigquery/write.h"

typedef enum Method
{
	METHOD_LOAD,
	METHOD_WRITE,
	METHOD_INSERT_ALL,
} Method;

static const char *const method_names[] = {"load", "write", "insert_all", NULL};

Sink *
bigquery_sink_define(Server *server, Config *config)
{
	BigQueryTable *table = bigquery_table_define(server, config);
	Method method = config_choice(config, "method", method_names, METHOD_LOAD);

	if (method == METHOD_WRITE)
		return bigquery_write_define(table, config);
	return method == METHOD_LOAD ? bigquery_load_define(table, config)
								 : bigquery_insert_all_define(table, config);
}
