/*
 * side.h
 *		A BigQuery target, for rivet_verify.
 */
#ifndef RIVET_BIGQUERY_SIDE_H
#define RIVET_BIGQUERY_SIDE_H

#include "bigquery/table.h"
#include "row/side.h"

extern Side *bigquery_side(BigQueryTable *table, const Sink *sink);

#endif
