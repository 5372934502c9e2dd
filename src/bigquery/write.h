/*
 * write.h
 *		The "write" method: the Storage Write API, exactly once.
 */
#ifndef RIVET_BIGQUERY_WRITE_H
#define RIVET_BIGQUERY_WRITE_H

#include "bigquery/table.h"

extern Sink *bigquery_write_define(BigQueryTable *table, Config *config);

#endif
