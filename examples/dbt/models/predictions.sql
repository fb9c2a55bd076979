SELECT * FROM 'predictions.parquet'
