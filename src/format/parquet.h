/*
 * parquet.h
 *		Rows as Parquet files, streamed with bounded memory.
 */
#ifndef RIVET_PARQUET_H
#define RIVET_PARQUET_H

#include "row/crew.h"
#include "row/plan.h"

typedef enum ParquetCompression
{
	PARQUET_ZSTD,
	PARQUET_NONE,
} ParquetCompression;

typedef struct ParquetWriter ParquetWriter;

/* Gets a file's bytes in order.  They last only until it returns. */
typedef void (*ParquetOutput)(void *argument, const void *data, size_t size);

/* Writes one file after another.  It lives in the current memory context. */
extern ParquetWriter *parquet_writer_create(const RowPlan *plan, ParquetCompression compression,
											ParquetOutput output, void *argument);

/* Rejects the widest values of a row that would take more bytes before compression. */
extern void parquet_limit_row_size(ParquetWriter *writer, int max_size);

/* Begins a file if none is open. */

/* Both return false if the row is rejected.  The second writes nothing in any case. */
extern bool parquet_write_row(ParquetWriter *writer, const Row *row);
extern bool parquet_try_row(ParquetWriter *writer, const Row *row);

/*
 * For a read that workers share: a writer that sends each row group to the leader, whose writer has
 * the same plan and adds it to its own file.  So the rows still make one file.
 */
extern ParquetWriter *parquet_relay(const RowPlan *plan, ParquetCompression compression,
									Outbox *outbox);
extern void parquet_take_group(ParquetWriter *writer, Parcel *parcel);

/* Ends the row group, if it has rows. */
extern void parquet_end_group(ParquetWriter *writer);

/* Ends the file, which may have no rows. */
extern void parquet_finish_file(ParquetWriter *writer);

#endif
