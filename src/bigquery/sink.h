/*
 * sink.h
 *		Writing to BigQuery.
 */
#ifndef RIVET_BIGQUERY_SINK_H
#define RIVET_BIGQUERY_SINK_H

#include "row/sink.h"

extern Sink *bigquery_sink_define(Server *server, Config *config);

#endif
