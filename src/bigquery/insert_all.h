/*
 * insert_all.h
 *		The "insert_all" method: streaming inserts over REST, at least once.
 */
#ifndef RIVET_BIGQUERY_INSERT_ALL_H
#define RIVET_BIGQUERY_INSERT_ALL_H

#include "bigquery/table.h"

extern Sink *bigquery_insert_all_define(BigQueryTable *table, Config *config);

#endif
