/*
 * uris_source.h
 *		Parquet files in Cloud Storage, as a source.  Its sink loads them: no row passes through.
 */
#ifndef RIVET_BIGQUERY_URIS_SOURCE_H
#define RIVET_BIGQUERY_URIS_SOURCE_H

#include "row/source.h"

extern Source *bigquery_uris_source_define(const SourceSpec *spec, Config *config);

#endif
