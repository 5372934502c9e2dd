/*
 * load.h
 *		The "load" method: files and load jobs, exactly once.
 */
#ifndef RIVET_BIGQUERY_LOAD_H
#define RIVET_BIGQUERY_LOAD_H

#include "bigquery/table.h"

extern Sink *bigquery_load_define(BigQueryTable *table, Config *config);

#endif
